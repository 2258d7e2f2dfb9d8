"""Which processes the `workdir` fixture kills after a test."""

import multiprocessing


def test_resource_tracker_of_pytest_belongs_to_no_test(list_started_processes):
    with multiprocessing.get_context("spawn").Lock():
        assert not list_started_processes()
