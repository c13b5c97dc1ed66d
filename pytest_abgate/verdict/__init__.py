"""From a run's records to its verdict, as data. The sentences are in `report`.

`outcomes` judges each pair, `ledger` groups what exact evidence found into defects, and `decision` weighs all the
evidence that a run has, in one way for every suite.
"""
