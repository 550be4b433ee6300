"""Pure decisions: which tests run, who is to blame for a failure, and how a run ends."""
