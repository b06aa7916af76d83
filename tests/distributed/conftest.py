collect_ignore = ["ranks.py", "nnabla_ranks.py"]  # Programs that the tests run.
