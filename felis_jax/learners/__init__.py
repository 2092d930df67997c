"""The `Learner` contract, the parts that learners are composed of, and one method a file."""
