"""The clusters as the page knows them, whichever files were given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.report.results import Results


@dataclass(frozen=True)
class Cluster:
    number: int
    patients: int
    is_small: bool  # then nothing else is said of it
    name: str = ""
    rule: dict[str, Any] | None = None  # text, precision, recall, features

    @property
    def words(self) -> str:
        return self.name or (self.rule["text"] if self.rule else "")

    @property
    def title(self) -> str:
        return f"{self.number}: {self.words}" if self.words else f"Cluster {self.number}"


def list_clusters(results: Results) -> list[Cluster]:
    patients = results.arrays("mdp").get("cluster_patients")
    if patients is None:
        patients = results.summary.get("cluster", {}).get("patients")
    if patients is None:  # a plan on clusters made elsewhere knows only this lower bound
        patients = results.arrays("plan").get("first_patients", np.zeros((0, 1))).max(axis=1)
    fitted = results.fitted.get("clusters")
    clusters = []
    for index, count in enumerate(patients):
        is_small = count < max(results.settings.min_count, 1)
        name, rule = "", None
        if fitted and not is_small:
            name, rule = fitted["names"][index], fitted["descriptions"][index]
            rule = rule | {"text": results.glossary.phrase(rule["text"])}
        clusters.append(Cluster(index + 1, int(count), bool(is_small), name, rule))
    return clusters
