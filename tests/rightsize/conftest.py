import pytest

import tonnage
from tests.support.builders import write_list
from tests.support.usage import write_usage


@pytest.fixture
def result(tmp_path):
    def run(objects, *frames, **options):
        manifests = write_list(tmp_path, *objects)
        return tonnage.recommend(manifests, usage=write_usage(tmp_path, *frames), **options)

    return run


@pytest.fixture
def one(result):
    return lambda *arguments, **options: result(*arguments, **options).recommendations[0]
