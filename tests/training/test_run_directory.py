"""Selecting a run directory, and comparing its settings on --resume."""

import shutil

import pytest

from hfkit import InputError
from hfkit.training.run_directory import (
    RunDirectory,
    check_resume_settings,
    lock_run_directory,
    select_run_directory,
)

SETTINGS = {"model": {"id": "/a/base", "revision": None}, "seed": 0}


@pytest.mark.parametrize(("resume", "expected_name"), [(False, "a-2"), (True, "a")])
def test_select_run_directory_reuses_default_name_only_to_resume(
    tmp_path, monkeypatch, resume, expected_name
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/a").mkdir(parents=True)
    assert select_run_directory(None, "a", resume, False).path.name == expected_name


def test_check_resume_settings_compares_private_settings(tmp_path):
    run = RunDirectory(tmp_path)
    with lock_run_directory(run, SETTINGS), pytest.raises(InputError, match="/a/base, not /b/base"):
        check_resume_settings(run, SETTINGS | {"model": {"id": "/b/base", "revision": None}})


def test_check_resume_settings_compares_public_settings_if_report_is_deleted(tmp_path):
    run = RunDirectory(tmp_path)
    with lock_run_directory(run, SETTINGS):
        shutil.rmtree(run.report)
    check_resume_settings(run, SETTINGS)
    with pytest.raises(InputError, match="seed 0, not 1"):
        check_resume_settings(run, SETTINGS | {"seed": 1})


def test_check_resume_settings_ignores_unrecorded_precision(tmp_path):
    run = RunDirectory(tmp_path)
    with lock_run_directory(run, {"seed": 0}):
        check_resume_settings(run, {"seed": 0, "precision": "float32", "precision_error": None})


def test_check_resume_settings_compares_precision_but_not_its_error(tmp_path):
    run = RunDirectory(tmp_path)
    with lock_run_directory(run, {"precision": "bfloat16", "precision_error": 0.1}):
        check_resume_settings(run, {"precision": "bfloat16", "precision_error": 0.2})
        with pytest.raises(InputError, match="precision bfloat16, not float32"):
            check_resume_settings(run, {"precision": "float32"})
