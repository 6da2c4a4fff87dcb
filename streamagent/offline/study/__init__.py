"""The comparison protocol of Martinez et al., on the user's own runs."""
