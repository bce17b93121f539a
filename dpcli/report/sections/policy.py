"""What the policy would change."""

from dpcli.report.results import Results
from dpcli.report.sections import Section

LISTED_CHANGES = 10


def policy_section(results: Results) -> Section:
    fit, hide = results.summary.get("fit_q"), results.suppression
    several = results.summary.get("evaluate", {}).get("n_comparisons", 1) > 1
    if fit is None or (several and "policy" not in results.artifacts):
        return None  # an evaluation of several policies carries the summary of just one
    changes = sorted(fit["changes"], key=lambda change: -change["rows"])
    patients = [change["patients"] for change in changes]
    shares = [fit["share_changed"], fit["share_agrees"], fit["share_deferred"]]
    shown = hide.shown_parts([sum(patients), *map(results.patients_behind, shares[1:])])
    listed = [change for change, ok in zip(changes, hide.shown_parts(patients), strict=True) if ok]
    listed = listed[:LISTED_CHANGES]
    reasons = sorted(fit["reasons"].items(), key=lambda item: -item[1])
    reasons_shown = hide.shown_parts(
        [results.patients_behind(n / fit["n_rows"]) for _, n in reasons]
    )
    return {
        "method": fit["method"],
        "converged": fit["converged"],
        "shares": [share if ok else None for share, ok in zip(shares, shown, strict=True)],
        "changes": [
            {
                "from": str(change["from"]),
                "to": str(change["to"]),
                "share": change["rows"] / fit["n_rows"],
                "patients": hide.count(change["patients"], of=results.n_training_patients),
            }
            for change in listed
        ],
        "has_more": len(listed) < len(changes),
        "reasons": [
            (reason, rows / fit["n_rows"])
            for (reason, rows), ok in zip(reasons, reasons_shown, strict=True)
            if ok and rows and shown.all()
        ],
    }
