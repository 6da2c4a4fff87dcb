"""Work on recorded and simulated runs, without a bus."""
