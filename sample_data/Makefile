# The analysis one step at a time, to copy and adapt. With `make -j2` the policy and the summary
# MDP are built side by side. No recipe can leave half a file, so an interrupted make just resumes.
DPCLI ?= dpcli
EXTRACT ?= hypotension.csv
CONFIG ?= dpcli.toml
OUT ?= out

WRITE = --config $(CONFIG) --quiet -o $@

# `evaluate --require` writes its file and then fails; the next make must not take it for a pass.
.DELETE_ON_ERROR:

# Leave out rules-evaluation if the policy has no short rules, and choices if there is no situation.
TESTS = evaluation rules-evaluation choices plan-evaluation

$(OUT)/report.html: $(TESTS:%=$(OUT)/%.parquet)
	$(DPCLI) report $(OUT) $(WRITE)

$(OUT)/cohort.parquet: $(EXTRACT) $(CONFIG)
	mkdir -p $(OUT)
	$(DPCLI) prepare $< $(WRITE)

$(OUT)/kernel.npz: $(OUT)/cohort.parquet
	$(DPCLI) learn-kernel $< $(WRITE)

$(OUT)/dps.parquet: $(OUT)/cohort.parquet $(OUT)/kernel.npz
	$(DPCLI) find-dps $< --kernel $(OUT)/kernel.npz $(WRITE)

$(OUT)/policy.npz: $(OUT)/dps.parquet
	$(DPCLI) fit-q $< --cross-fit --strategy-out $(OUT)/policy.toml $(WRITE)

$(OUT)/evaluation.parquet: $(OUT)/cohort.parquet $(OUT)/policy.npz
	$(DPCLI) evaluate $< --policy $(OUT)/policy.npz $(WRITE)

$(OUT)/rules-evaluation.parquet: $(OUT)/cohort.parquet $(OUT)/policy.npz
	$(DPCLI) evaluate $< --policy $(OUT)/policy.npz --rules-only $(WRITE)

$(OUT)/clusters.parquet: $(OUT)/dps.parquet
	$(DPCLI) cluster $< $(WRITE)

$(OUT)/choices.parquet: $(OUT)/clusters.parquet
	$(DPCLI) evaluate $< --choices $(WRITE)

$(OUT)/mdp.npz: $(OUT)/clusters.parquet
	$(DPCLI) compress $< $(WRITE)

$(OUT)/plan.npz: $(OUT)/mdp.npz
	$(DPCLI) plan $< $(WRITE)

$(OUT)/plan-evaluation.parquet: $(OUT)/clusters.parquet $(OUT)/plan.npz
	$(DPCLI) evaluate $< --policy $(OUT)/plan.npz $(WRITE)
