import os

# The night takes minutes and has no quick version, so only scripts/soak collects it.
collect_ignore = [] if os.environ.get("LOOPX_TEST_SOAK") else ["test_night.py"]
