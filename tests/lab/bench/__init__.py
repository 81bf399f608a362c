"""Times kbs ($KBS) against careful scripts on the lab's hosts. Needs root.

Samples go to stderr as they are taken, a Markdown table to stdout, and each run's own stderr to target/bench/.
"""
