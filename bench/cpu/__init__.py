"""rawmed beside its fastest peers on this machine's processor. Each module gives rows of the table."""
