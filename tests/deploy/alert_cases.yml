# For each alert, sets of series that fire it and sets that do not, in promtool's notation.
# "0+0x9" is ten zeros; YAML would read "0x9" as a number.
StreamagentDown:
  every: 1m
  at: 5m
  fires:
    - {'up{job="streamagent"}': 1 0x5}
    - {'up{job="streamagent"}': 1x6, streamagent_ready: 1 0x5}
  quiet:
    - {'up{job="streamagent"}': 1 1 1 1 0 0, 'up{job="other"}': 0+0x6}
    - {'up{job="streamagent"}': 1x6, streamagent_ready: 0 1x5}

StreamagentLagging:
  every: 1m
  at: 8m
  fires:
    - {'streamagent_lag_messages{instance="a"}': 6000x8, 'streamagent_lag_messages{instance="b"}': 6000x8}
  quiet:
    - {streamagent_lag_messages: 0x5 90000 50000 20000}

StreamagentRejecting:
  every: 1m
  at: 40m
  fires:
    - {streamagent_rejected_measurements_total: 0x30 1x10}
    - {streamagent_rejected_measurements_total: 0+0x40, streamagent_rejected_labels_total: 0x30 1x10}
  quiet:
    - {streamagent_rejected_measurements_total: 0 7x40, streamagent_rejected_labels_total: 0+0x40}

StreamagentInputLost:
  every: 1m
  at: 70m
  fires:
    - {streamagent_skipped_messages_total: 0x60 9x10}
    - {streamagent_skipped_messages_total: 0+0x70, streamagent_expired_labels_total: 0x60 1x10}
  quiet:
    - {streamagent_skipped_messages_total: 0 7x70, streamagent_expired_labels_total: 0+0x70}

StreamagentReloadFailed:
  every: 1m
  at: 8m
  fires:
    - {streamagent_config_last_reload_successful: 1 0x8}
  quiet:
    - {streamagent_config_last_reload_successful: 0x6 1 1}

StreamagentLearnerDown:
  every: 1m
  at: 15m
  fires:
    - {streamagent_learning_enabled: 1x15, streamagent_learner_up: 1 0x15}
    - {streamagent_learning_enabled: 1x15} # deciders alone
  quiet:
    - {streamagent_learning_enabled: 1x15, 'streamagent_learner_up{instance="a"}': 0+0x15, 'streamagent_learner_up{instance="b"}': 1x15}
    - {streamagent_learning_enabled: 0+0x15}

StreamagentLearnerStalled:
  every: 5m
  at: 4h
  fires:
    - &stalled
      streamagent_labels_total: 0+1x48
      streamagent_waiting_labels: 0+0x48
      streamagent_learning_rounds_total: 3x48
      streamagent_learning_enabled: 1x48
      streamagent_model_version: 3x48
    - {<<: *stalled, streamagent_model_version: -1x48, streamagent_failed_learning_rounds_total: 0+1x48}
  quiet:
    - {<<: *stalled, streamagent_learning_rounds_total: 0+1x48}
    - {<<: *stalled, streamagent_labels_total: 9x48}
    - {<<: *stalled, streamagent_waiting_labels: 0+1x48}
    - {<<: *stalled, streamagent_learning_enabled: 0+0x48}
    - {<<: *stalled, streamagent_model_version: -1x48} # too few runs for a first model

StreamagentNoLabels:
  every: 1h
  at: 6d
  fires:
    - {streamagent_decisions_total: 0+5x144, streamagent_labels_total: 0 50x144}
  quiet:
    - {streamagent_decisions_total: 0+5x144, streamagent_labels_total: 0x48 0+5x96}
    - {streamagent_decisions_total: 0 50x144, streamagent_labels_total: 0x24 50x120} # a holiday

StreamagentAccuracyFalling:
  every: 30m
  at: 1d
  fires:
    - {'streamagent_live_accuracy{runs="all"}': NaN NaN NaN 0.95x39 0.8x6}
  quiet:
    - {'streamagent_live_accuracy{runs="all"}': 0.95x42 0.9x6}
    - {'streamagent_live_accuracy{runs="all"}': 0+0.02x48} # a cold start

StreamagentDrift:
  every: 1m
  at: 2m
  fires:
    - {streamagent_drift_recovering: 0 1 1}
  quiet:
    - {streamagent_drift_recovering: 1 1 0}

StreamagentStopNotObeyed:
  every: 5m
  at: 2h
  fires:
    - {'streamagent_saved_steps_total{mode="live"}': 0+50x24, streamagent_measurements_after_stop_total: 0+45x24}
  quiet:
    - {'streamagent_saved_steps_total{mode="live"}': 0+50x24, streamagent_measurements_after_stop_total: 0+3x24}
