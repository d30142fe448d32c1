"""The debugger. Start at `run`: a `Run` holds every rewrite, and its methods lead to the files that answer them.

opening           sources, pipelines, assignments, user_rules, rule_template, other_tools
what changed      diff, summary, history, node_lookup, breakpoints, peaks; matching, where nothing was recorded
why not           why
inputs            inputs, input_uses, archives
do numbers hold   comparison of two values, trial of the whole model, verdicts on each rewrite (region, kept_values)
who broke them    culprit among rewrites, blame among another tool's nodes (fingerprints, shelf), reproducer
saved runs        saved, value_table, replay
"""
