import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def reference(shared):
    """One of R's stored answers."""
    return lambda name: json.loads((shared / "clinical" / name).read_text())


@pytest.fixture(scope="session")
def urine(shared):
    """Debernardi's table, with the columns that R's answers use."""
    table = pd.read_csv(shared / "clinical/debernardi2020/debernardi.csv")
    logs = {f"ln_{name}": np.log(table[name]) for name in ("creatinine", "LYVE1", "REG1B", "TFF1")}
    return table.assign(case=(table["diagnosis"] == 3).astype(int), male=(table["sex"] == "M").astype(int), **logs)
