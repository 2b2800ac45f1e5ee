"""`detlab selftest`: trains, resumes, exports and times on this machine, with no lab and no dataset."""
