"""Planning and policy evaluation for tabular MDPs. This package does not depend on the learners."""
