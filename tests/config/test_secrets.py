"""What counts as a secret, and what becomes of it in settings and in text."""

import json
import shlex
from urllib.parse import quote

import pytest

from ablate import InputError
from ablate.config.overrides import parse_overrides
from ablate.config.secrets import Names, hide, is_secret, redact, values_in
from ablate.training.scripts.settings import checked_script

TOKEN = "madeUp12345xyz"
SECRET_NAMES = """
token hub_token --hub-token +hub.token HF_TOKEN MY_TOKEN use_auth_token accessToken api_key apikey
WANDB_API_KEY wandb.key key service_key AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN client_secret
dataset_token MAX_API_KEY API_KEY_PROD api_keys.openai
password db_password PGPASSWORD db_pass passwd credentials GITHUB_PAT headers.Authorization token2
"""
ORDINARY_NAMES = """
max_tokens tokenizer pad_token eos_token key_size num_keys token_dropout tokens_per_batch keyframe
sort_key label_key monkey hotkey secret_size password_file token_path keys max_new_tokens PWD bypass
num_secrets max_api_tokens secrets base.not_secrets cls_token per_token author second_pass_lr
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_name_marks_a_secret(name):
    assert is_secret(name) and is_secret(name, TOKEN)


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_a_name_that_only_looks_like_one_does_not(name):
    assert not is_secret(name) and not is_secret(name, TOKEN)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("use_auth_token", True), ("hf_token", ""), ("api_key", "${oc.env:KEY}")],
        *[
            ("secret.kind", "image"),
            ("key", 42),
            ("key", "image"),
            ("crop_key", "next_observations"),
            ("reg_token", 4),
        ],
        *[
            ("think_token", "<|thinking|>"),
            ("token", "sks"),
            ("secret", 42),
            ("bot_token", "<bot>"),
            ("credentials", "~/my.json"),
        ],
    ],
)
def test_an_ordinary_value_is_no_secret_whatever_it_is_called(name, value):
    assert not is_secret(name, value)


def test_a_study_adds_names_and_takes_them_away():
    names = Names(secrets=["login", "db.dsn"], not_secrets=["args.shard_key"])
    settings = {"--login": "a", "db": {"dsn": "b"}, "dsn": "c", "shard_key": TOKEN}
    expected = {"--login": "***", "db": {"dsn": "***"}, "dsn": "c", "shard_key": TOKEN}
    assert hide({"args": settings}, names) == {"args": expected}
    assert hide("x.py --login a --log b", names) == "x.py --login *** --log b"


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --hub-token # --lr 3",
        "python train.py --api_key='#' lr=3",
        "python train.py +logger.wandb.key=# seed=1",
        'bash -c "HF_TOKEN=# python train.py"',
        "postgresql://ann:#@db:5432/runs",
        "https://host/data.zip?v=2&access_token=#&x=1",
        "https://host/data.zip?X-Amz-Signature=#",
        "--url=redis://:#@host",
        "host=db password=# port=1",
        "Server=db;Password=#;Port=1",
        '{"lr": 1, "api_key": "#"}',
        "hub={name:a,token:#}",
        "--header 'Authorization: Bearer #'",
    ],
)
def test_a_secret_is_found_inside_a_text(text):
    assert values_in(text.replace("#", TOKEN)) == {TOKEN}
    assert hide(text.replace("#", TOKEN), Names()) == text.replace("#", "***")


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --max_tokens 4096 --pad_token x --use_auth_token --lr 3",
        "http://host:5000/a@b git@github.com:a/b.git s3://bucket/a?key=images",
        "The password: swordfish, said the key to the token",
    ],
)
def test_other_text_stays(text):
    assert hide(text, Names()) == text


def test_a_value_is_taken_out_however_a_program_writes_it():
    secret = "p@ss/w'örd\"12\\"
    for write in (str, repr, json.dumps, shlex.quote, lambda text: quote(text, safe="")):
        assert (
            redact(f"a {write(secret)} b", [secret]).replace("'", "").replace('"', "") == "a *** b"
        )
    assert redact(b"\xff" + secret.encode(), [secret]) == b"\xff***"


def test_a_weak_password_is_taken_out_only_where_it_is_called_one():
    text = "test loss 0.1234 ['--password', 'test'] db://ann:test@h pin_key=1234"
    expected = "test loss 0.1234 ['--password', '***'] db://ann:***@h pin_key=***"
    assert redact(text, ["test", "1234"]) == expected


def test_settings_show_no_secret_and_give_each_back(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    args = {"login": f"me:{TOKEN}", "password": 1234, "hubs": [{"token": "another9876"}], "n": 1}
    given = checked_script({"script": "x", "args": args, "task": {"metric": "loss"}})
    config = given.hidden({"args": {"login": "me:${oc.env:HF_TOKEN}"}})
    assert config.args == {"login": "me:***", "password": "***", "hubs": [{"token": "***"}], "n": 1}
    assert config.revealed().model_dump() == given.model_dump()
    assert {TOKEN, "1234", "another9876"} <= config.secret_values()
    assert TOKEN not in repr(config) and not config.lacks


def test_the_settings_that_ablate_itself_reads_stay_as_they_are():
    own = {
        "secrets": ["pin"],
        "read": {"pattern": "token=([0-9.]+)"},
        "changes": {"api_key": "mine"},
    }
    config = checked_script({"script": "x --pin 1234", "task": {"metric": "loss"}} | own)
    assert config.hidden(own).model_dump() == config.model_dump() | {"script": "x --pin ***"}


def test_a_token_of_a_known_issuer_is_a_secret_under_any_name():
    assert hide({"login": f"me hf_{'aB3' * 12}"}, Names()) == {"login": "me ***"}


def test_stored_settings_say_which_secrets_they_lack():
    args = {"token": "***", "db": "redis://:***@host", "rule": "***"}
    stored = checked_script({"script": "x", "args": args, "task": {"metric": "loss"}})
    assert stored.lacks == ["args.token", "args.db"]


@pytest.mark.parametrize("argument", ["args.token=#(", "args.token=#,#", "args token=#"])
def test_a_bad_override_is_not_repeated_with_its_secret(argument):
    with pytest.raises(InputError, match=r"token=\*\*\*") as refusal:
        parse_overrides([argument.replace("#", TOKEN)])
    assert TOKEN not in str(refusal.value)
