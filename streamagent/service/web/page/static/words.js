// Plain words for the reasons of decisions, and for the rules that hold an answer back.

export const REASONS = {
  finished: ["plain", "Ran to the end", "The run reached its end, so it got the best answer there."],
  plate: ["info", "With its plate", "Its plate was no longer worth the wait, so it got the best answer then."],
  indeterminate: ["warn", "Indeterminate", "No class was certain enough to keep within the lab's limits on errors (policy.max_errors). Test the sample another way."],
  incomplete: ["warn", "Incomplete", "It ended far sooner than the runs that were learned from, or a gap leaves its answer open."],
  no_model: ["plain", "No model yet", "The run ended before there was a model."],
  timeout: ["warn", "Went silent", "Its measurements stopped coming before there was an answer."],
  out_of_range: ["warn", "Out of range", "Its values are far from any that the model has learned from. Check the sensor and the units."],
  flat: ["warn", "Stuck sensor", "A channel kept repeating one value. Check the sensor."],
  mostly_missing: ["warn", "Values missing", "Too many of its values are missing."],
  id_reused: ["warn", "Id used twice", "A second run began under the same id. Give each run its own."],
};

/** `[a few words, a clause]` */
export const HOLDS = {
  guard: ["Unusual run", "the run looked unlike those it has learned from"],
  min_step: ["Too soon", "the settings allow no answer so soon"],
  never_early: ["Never early", "that answer is only given at a run's end"],
  guarantee: ["Guarantee", "a guarantee did not allow it"],
  max_errors: ["Limit on errors", "another class was still too likely for the lab's limits on errors"],
  early_loss: ["Limit on early loss", "another class was still too likely for the limit on early loss"],
  no_evidence: ["No evidence yet", "the limit on early loss did not have its evidence yet"],
  paused: ["Pause", "early answers were paused"],
  gaps: ["Missing readings", "readings were missing"],
  control_well: ["Control well", "a blank or a control is only answered with its plate"],
};

/** `[tone, a few words, a sentence]` */
export function outcome({ reason, control, shadow, plate }) {
  if (reason == null) return ["plain", "In progress", ""];
  if (reason !== "confident") return REASONS[reason] ?? ["warn", reason, ""];
  const why = "More measurements were no longer worth the wait.";
  if (control) return ["plain", "Control run", `${why} As a control run, it was told to finish anyway.`];
  if (shadow) return ["info", "Would have stopped", `${why} In shadow mode the instrument is not told to stop.`];
  if (plate != null) return ["good", "Answered early", `${why} The well is measured until its plate stops.`];
  return ["good", "Told to stop", `${why} The instrument was told to stop.`];
}
