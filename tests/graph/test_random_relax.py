"""Every pipeline keeps the meaning of random modules. `support.random_relax` runs more seeds."""

import pytest
from support.gpus import RUNNING, require
from support.random_relax import check_build, check_parameters, check_passes, check_script


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thinned
def test_passes_keep_a_module_well_formed_and_keep_its_results(seed):
    check_passes(seed)


@pytest.mark.parametrize("seed", range(16, 24))
@pytest.mark.thinned
def test_binding_and_lifting_parameters_keeps_the_results(seed):
    check_parameters(seed)


@pytest.mark.parametrize("seed", range(24, 32))
@pytest.mark.thinned
def test_every_stage_parses_back(seed):
    check_script(seed)


@pytest.mark.parametrize("seed", range(32, 38))
@pytest.mark.thinned
def test_a_module_builds_from_any_stage(seed):
    check_build(seed)


@pytest.mark.gpu
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(RUNNING * 2, 38)))
def test_a_module_builds_for_a_gpu_from_any_stage(seed, kind):
    require(kind)
    check_build(seed, kind)
