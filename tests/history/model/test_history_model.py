"""To hunt for more: MODEL_SEEDS=100-150 MODEL_STEPS=300 pytest tests/history/model"""

import os

import pytest

from tests.history.model.driver import Driver

_FIRST, _, _LAST = os.environ.get("MODEL_SEEDS", "1").partition("-")
STEPS = int(os.environ.get("MODEL_STEPS", "80"))


@pytest.mark.timeout(120 + STEPS)
@pytest.mark.parametrize("seed", range(int(_FIRST), int(_LAST or _FIRST) + 1))
def test_every_snapshot_equals_the_model_before_and_after_gc(site, seed):
    driver = Driver(site, seed)
    try:
        driver.start()
        for _ in range(STEPS):
            driver.step()
        driver.finish()
    except BaseException as error:
        error.add_note("\n".join([f"MODEL_SEEDS={seed} MODEL_STEPS={STEPS}", *driver.steps]))
        raise
    finally:
        driver.stop()
