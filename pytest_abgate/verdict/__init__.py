"""From a run's records to its verdict. `report` puts that into words, apart from the reasons that scores give.

`outcomes` judges each pair, `ledger` groups what exact evidence found into defects, and `decision` weighs all the
evidence that a run has, in one way for every suite.
"""
