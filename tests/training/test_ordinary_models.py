"""What ordinary PyTorch code does, held to a plain loop and to an unbroken run."""

import json

import pytest
import torch

from ablate import InputError, load_results
from ablate.study.sweep import preflight
from ablate.training.loop import _WarmUp
from ablate.training.runners import runner_for
from ablate.training.streams import batch_generator, seed_globals, split_generator
from tests.support import lab as labs
from tests.support import zoo
from tests.support.lab import carry

pytestmark = pytest.mark.slow

ZOO = "tests.support.zoo"
RESUMABLE = [
    *("Plain", "Normed", "Tied", "Unused", "Lazy", "Sparse", "Reparametrised", "Scripted"),
    *("Double", "InPlace", "LooseBuffer", "GrowingBuffer", "Annealed", "Remembering"),
    *("Tallying", "GlobalGenerators", "NumPyState", "Constant", "Thawing", "CountsOutside"),
]


@pytest.fixture
def job_of(lab):
    def job_of(model="Plain", task="Line", folder="results", **settings):
        base = {"model": {"_target_": f"{ZOO}.{model}"}, "task": {"_target_": f"{ZOO}.{task}"}}
        base |= {"optimizer": "sgd", "train.steps": 30, "train.eval_every": 5}
        lab.write(base=base | {"train.batch_size": 8} | settings, switches={}, seeds=1)
        [job] = lab.jobs(f"results_dir={lab.folder / folder}")
        return job

    return job_of


@pytest.fixture
def train(job_of):
    """Check and train one run in this process, and return its job."""

    def train(*arguments, **settings):
        job = job_of(*arguments, **settings)
        runner_for(job).check("here")
        assert carry(job) == "finished"
        return job

    return train


@pytest.fixture
def train_apart(job_of, pool):
    """Check and train one run, each in a process of its own. Return its job, or else its error."""

    def train(*arguments, **settings):
        job = job_of(*arguments, **settings)
        preflight(pool, {"Zoo": job}, "here")
        return next(iter(labs.train(pool, [job]).values()), job)

    return train


def curve(job):
    return (job.folder / "metrics.jsonl").read_bytes()


def rows(job):
    return [json.loads(line) for line in curve(job).splitlines()]


def weights(job):
    saved = torch.load(job.folder / "checkpoint.pt", weights_only=True)["network"]
    return {name.removeprefix("model."): value for name, value in saved.items()}


def plain_loop(model_class, make_optimizer, factor=None):
    seed_globals("model", 0)
    model, task = model_class(3, 1).train(), zoo.Line()
    optimizer = make_optimizer(model)
    schedule = factor and torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: factor(i + 1))
    for step in range(1, 31):
        batch = task.train_batch(8, batch_generator(0, step))

        def closure(step=step, batch=batch):
            seed_globals("step", 0, step)
            model.zero_grad()
            loss = task.loss(model(batch.inputs), batch)
            loss.backward()
            return loss

        if isinstance(optimizer, torch.optim.LBFGS):
            optimizer.step(closure)
        else:
            closure()
            optimizer.step()
        if schedule:
            schedule.step()
    return model.state_dict()


def split(model):
    matrices = [each for each in model.parameters() if each.ndim == 2]
    return [{"params": matrices}, {"params": [p for p in model.parameters() if p.ndim == 1]}]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


COUNTING = {"_target_": f"{ZOO}.Counting", "lr": 0.1}
UNCLIPPED = {"train.clip_norm": None}


def assert_resumes_exactly(train, model):
    train(model, folder="parts", **{"train.steps": 17})
    resumed = train(model, folder="parts")
    assert curve(resumed) == curve(train(model))
    assert len(rows(resumed)) == 6
    assert not (resumed.folder.results_dir / "set-aside").exists()


@pytest.mark.parametrize("model", RESUMABLE)
def test_a_resumed_run_equals_an_unbroken_one(train, model):
    assert_resumes_exactly(train, model)


def test_a_run_that_draws_from_its_modules_generator_resumes_in_another_process(train_apart):
    assert_resumes_exactly(train_apart, "OwnGenerators")


@pytest.mark.parametrize("model", ["Normed", "Tied", "Sparse", "Reparametrised", "Annealed"])
def test_the_weights_are_those_of_a_plain_loop(train, model):
    expected = plain_loop(getattr(zoo, model), sgd)
    torch.testing.assert_close(weights(train(model, **UNCLIPPED)), dict(expected))


@pytest.mark.parametrize("model", ["Plain.from_pretrained", "HalfInEval"])
def test_a_model_that_arrives_in_evaluation_mode_trains_in_training_mode(train, model):
    assert curve(train(model)) == curve(train("Plain"))


def test_lazy_layers_are_trained_and_their_statistics_count_only_training_steps(train):
    short = weights(train("Lazy", folder="short", **{"train.steps": 1}))
    long = weights(train("Lazy"))
    assert long["block.1.num_batches_tracked"] == 30
    for name in ("block.0.weight", "in_training.weight"):
        assert not torch.equal(short[name], long[name])


def test_a_schedule_scales_each_groups_own_rate(train):
    settings = {"optimizer": {"_target_": f"{ZOO}.two_rates", "lr": 0.1}, "schedule.warmup": 20}
    train(**settings, **UNCLIPPED, **{"train.steps": 12})
    expected = plain_loop(
        zoo.Plain, lambda model: zoo.two_rates(split(model), 0.1), lambda step: min(1, step / 20)
    )
    torch.testing.assert_close(weights(train(**settings, **UNCLIPPED)), dict(expected))


def test_an_optimiser_may_change_its_own_rate(train):
    job = train(optimizer={"_target_": f"{ZOO}.Decaying", "lr": 0.05}, **UNCLIPPED)
    expected = plain_loop(zoo.Plain, lambda model: zoo.Decaying(model.parameters(), lr=0.05))
    torch.testing.assert_close(weights(job), dict(expected))


def test_lbfgs_trains_as_in_a_plain_loop(train):
    options = {"lr": 0.1, "max_iter": 2, "history_size": 3}
    optimizer = {"_target_": "torch.optim.LBFGS", **options}
    train(optimizer=optimizer, **UNCLIPPED, **{"train.steps": 12})
    expected = plain_loop(zoo.Plain, lambda model: torch.optim.LBFGS(model.parameters(), **options))
    torch.testing.assert_close(weights(train(optimizer=optimizer, **UNCLIPPED)), dict(expected))


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="This torch has no Muon.")
def test_muon_trains_the_matrices_and_adamw_the_rest(train):
    class Both:
        def __init__(self, model):
            matrices, vectors = split(model)
            self.muon = torch.optim.Muon([matrices], lr=0.02)
            self.adamw = torch.optim.AdamW([vectors], lr=0.02, weight_decay=0)

        def step(self):
            self.muon.step()
            self.adamw.step()

    optimizer = {"_target_": "torch.optim.Muon", "lr": 0.02}
    train(optimizer=optimizer, **UNCLIPPED, **{"train.steps": 12})
    job = train(optimizer=optimizer, **UNCLIPPED)
    torch.testing.assert_close(weights(job), dict(plain_loop(zoo.Plain, Both)))
    assert job.folder.read_result().optimizer == "Muon for matrices, and AdamW for the rest"


@pytest.mark.parametrize("name", ["Adadelta", "Adafactor", "Adagrad", "AdamW", "RAdam", "Rprop"])
def test_other_torch_optimisers_train_and_resume(train, name):
    optimizer = {"_target_": f"torch.optim.{name}"}
    train(optimizer=optimizer, **UNCLIPPED, **{"train.steps": 12, "train.decay_everything": True})
    job = train(optimizer=optimizer, **UNCLIPPED, **{"train.decay_everything": True})
    expected = plain_loop(zoo.Plain, lambda model: getattr(torch.optim, name)(model.parameters()))
    torch.testing.assert_close(weights(job), dict(expected))


def test_a_sparse_gradient_is_clipped_alike_by_torchs_optimiser_and_ours(train):
    settings = {"train.clip_norm": 0.5, "optimizer": {"_target_": "torch.optim.SGD", "lr": 0.1}}
    ours = train("Sparse", **settings)
    torchs = train("Sparse", **settings, **{"optimizer.maximize": False})
    torch.testing.assert_close(weights(ours), weights(torchs))
    described = [job.folder.read_result().optimizer for job in (ours, torchs)]
    assert described == ["SGD, in ablate's fused form", "SGD"]


def test_weight_decay_reaches_biases_only_on_request(train):
    settings = {"optimizer.weight_decay": 0.5, **UNCLIPPED}

    def decaying(spared):
        def make(model):
            matrices, vectors = split(model)
            groups = [matrices, vectors | spared]
            return torch.optim.SGD(groups, lr=0.01, momentum=0.9, weight_decay=0.5)

        return dict(plain_loop(zoo.Plain, make))

    torch.testing.assert_close(weights(train(**settings)), decaying({"weight_decay": 0}))
    everything = train(**settings, **{"train.decay_everything": True})
    torch.testing.assert_close(weights(everything), decaying({}))


@pytest.mark.parametrize("batch_size", [4, 25, 26])
def test_the_loss_is_a_mean_over_examples_however_they_are_batched(train, batch_size):
    targets = zoo.Line().train_batch(26, split_generator("test")).targets
    job = train("Constant", **{"train.batch_size": batch_size})
    assert rows(job)[-1]["loss"] == pytest.approx(targets.square().mean().item(), rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{"task": "Curriculum"}, {"task": "Frozen"}, {"optimizer": COUNTING}],
    ids=["curriculum", "frozen dataclass", "optimiser"],
)
def test_a_task_or_an_optimiser_with_attributes_of_its_own_resumes(train, settings):
    train(**settings, folder="parts", **{"train.steps": 17})
    resumed = train(**settings, folder="parts")
    assert curve(resumed) == curve(train(**settings))
    assert not (resumed.folder.results_dir / "set-aside").exists()


def test_a_task_that_keeps_an_iterator_warns_and_starts_again(train_apart, capsys):
    train_apart(task="Loader", folder="parts", **{"train.steps": 15})
    assert "Loader gives two different batches for one generator" in capsys.readouterr().err
    extended = train_apart(task="Loader", folder="parts")
    assert "starts afresh: its task keeps a place in the data" in capsys.readouterr().err
    assert curve(extended) == curve(train_apart(task="Loader"))


def test_state_that_cannot_be_loaded_is_named_at_the_first_save(train_apart, capsys):
    train_apart("ObjectState", **{"train.steps": 10})
    assert f"cannot resume, since its checkpoint holds {ZOO}.Window" in capsys.readouterr().err
    extended = train_apart("ObjectState")
    assert f"starts afresh: its checkpoint holds {ZOO}.Window" in capsys.readouterr().err
    assert curve(extended) == curve(train_apart("Plain"))


@pytest.mark.parametrize(
    ("model", "lost"), [("Streaming", "model.stream"), ("Hooked", "the hooks of model.last")]
)
def test_a_run_whose_state_cannot_be_saved_starts_again_unless_allowed(train, caplog, model, lost):
    train(model, **{"train.steps": 10})
    assert f"cannot resume, since {lost} changed in training" in caplog.text
    assert curve(train(model)) == curve(train(model, folder="whole"))
    assert f"starts afresh: {lost} changed" in caplog.text

    [warning] = (
        train(model, **{"train.steps": 35, "train.allow": "lost_state"})
        .folder.read_result()
        .warnings
    )
    assert warning.startswith(f"The run was resumed, though {lost} changed")


def test_an_earlier_releases_checkpoint_of_unfrozen_weights_is_not_carried_on(train, caplog):
    path = train("Thawing", **{"train.steps": 10}).folder / "checkpoint.pt"
    torch.save({key: value for key, value in torch.load(path).items() if key != "modes"}, path)
    assert curve(train("Thawing")) == curve(train("Thawing", folder="whole"))
    assert "did not record which weights it had unfrozen" in caplog.text


def test_a_generator_without_a_seed_is_named(train_apart, capsys):
    train_apart("OwnGenerators")
    assert capsys.readouterr().err == ""
    train_apart("Unseeded")
    assert "model.noise has no seed" in capsys.readouterr().err


def test_a_parameter_that_no_optimiser_knows_is_refused(train_apart):
    assert "model.late.weight was made after the model was built" in train_apart("LateParameter")


def test_a_model_too_large_for_the_machine_is_refused(train_apart):
    with pytest.raises(InputError, match="asks for 372,529 GiB at once"):
        train_apart("Huge")


def test_waiting_counts_by_the_clock_and_not_as_processor_time(train, lab):
    result = train("Waiting").folder.read_result()
    assert result.seconds - result.processor_seconds >= 0.9 * 30 * 0.01
    [run] = load_results(*lab.arguments()).runs.itertuples()
    assert run.seconds_per_step == result.seconds / 30
    assert run.processor_seconds_per_step == result.processor_seconds / 30


def test_the_first_step_the_first_evaluation_and_each_compilation_are_warm_up():
    compiled, warm_up = torch.compile(lambda x: x + 1, backend="eager", dynamic=False), _WarmUp()

    def is_warm_up(size, has_evaluated=False):
        compiled(torch.ones(size))
        return warm_up.includes(has_evaluated)

    steps = [(2,), (2,), (2, True), (2, True), (3,), (3,)]
    assert [is_warm_up(*step) for step in steps] == [True, False, True, False, True, False]


def test_an_optimisers_own_option_called_groups_is_refused(train):
    with pytest.raises(InputError, match=r"optimizer\.groups gives patterns .* rename it"):
        train(optimizer=COUNTING | {"groups": 2})
