"""Holds today's tables to those that earlier releases wrote. It uses none of the package."""

import pandas as pd

ROW_KEYS = "backbone", "method", "reference_backbone", "reference_method", "class", "share", "metric"
OF_THE_FAMILY = ["low", "high", "p_holm", "p_adjusted", "adjustment", "family", "detectable"]
OF_THE_FAMILY += ["verdict", "note", "patients_needed"]
OF_THE_TEST = ["p", "p_refit", "test", "standard_error", "degrees_of_freedom"]


def read_table(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def assert_same_table(path, stored_path, atol):
    """Every stored row and column must still be there, and so must each value that no later release has corrected.

    A later release may add rows and columns.
    """
    now, then = read_table(path), read_table(stored_path)
    if "metric" in then:
        keys = [name for name in then if name in ROW_KEYS]
        now = then[keys].merge(now, "left", on=keys, validate="1:1", indicator=True)
        assert (now["_merge"] == "both").all()
        corrected = corrected_cells(now, then)
        now, then = (table[then.columns].astype(object).mask(corrected).infer_objects() for table in (now, then))
    pd.testing.assert_frame_equal(now[then.columns], then, atol=atol, obj=str(path))


def corrected_cells(now, then):
    """These were wrong: decisions that ignored a chosen threshold, a narrow interval, and the tests without refits."""
    cells = pd.DataFrame(False, then.index, then.columns)
    of_decisions = then["metric"].isin(["accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity"])
    if "threshold" in now and "class" not in then and "patients" not in then:
        cells.loc[of_decisions & now["threshold"].notna() & (now["threshold"] != 0.5)] = True
    cells.loc[then["metric"] == "auroc_per_fold", then.columns.intersection(["low", "high"])] = True
    if "verdict" in then:
        has_folds = now["question"] == "procedure"
        # An adjustment depends on the whole family, so with folds only a row's own figures can stand.
        cells.loc[has_folds, then.columns.intersection(OF_THE_FAMILY)] = True
        stands = (then.get("test") == "group jackknife") & ~of_decisions & (then["metric"] != "mae")
        cells.loc[has_folds & ~stands, then.columns.intersection(OF_THE_TEST)] = True
        cells.loc[then["metric"] == "auroc", "p_fold"] = True
        cells.loc[then["metric"] == "auroc_per_fold", ["p_patient", "better", "worse", "tied"]] = True
        cells.loc[now["family"] == "omitted", then.columns.intersection(OF_THE_FAMILY)] = True
        if "test" not in then:  # format 1 adjusted no interval for the size of its family
            cells[["low", "high", "detectable"]] = True
    cells[then.columns.intersection(ROW_KEYS)] = False
    return cells
