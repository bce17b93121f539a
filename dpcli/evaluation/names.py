"""The estimators in plain words, in the order in which they are shown."""

PRIMARY = "g-estimation"
ESTIMATORS = {
    "observed": "Observed return of the stays that followed it (unadjusted)",
    "is": "Importance sampling",
    "wis": "Weighted importance sampling",
    "pdis": "Per-decision importance sampling",
    "fqe": "Fitted Q evaluation",
    "dr": "Doubly robust",
    "wdr": "Weighted doubly robust",
    "marginal-dr": "Doubly robust with marginal weights",
    "g-estimation": "G-estimation against the final outcome",
    "simulator": "True value in the simulator",
}
