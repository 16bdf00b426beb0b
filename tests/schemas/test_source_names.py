import pytest

from schemas.source_names import derive_source_name, list_original_names


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("web2/access.log", "web2/access.log"),
        ("server01.log", "server01.log"),
        ("access-2024-01-31.log", "access-*"),
        ("E2K2LNL5N3WR51.2024-01-31-12.a1b2c3d4.gz", "*"),
        ("AWSLogs/123456789012/elasticloadbalancing/us-east-1/a.log.gz", "AWSLogs/*"),
        ("http/20240131/20240131T120000Z_20240131T120030Z_abcdef.log.gz", "http/*"),
        ("part-00001.json", "part-*"),
    ],
)
def test_a_series_is_named_up_to_its_first_variable_word(path, source):
    assert derive_source_name("/logs/2024/", path) == f"/logs/2024/{source}"


@pytest.mark.parametrize(
    ("name", "is_rotation"),
    [
        ("access.log.1", True),
        ("access.log-20240131.gz", True),
        ("access.log.zst", True),
        ("access.1.log.gz", True),
        ("access.log.2.old", True),
        ("access-20240131.log", True),
        ("access-8080.log", False),
        ("access.log.bak", False),
    ],
)
def test_rotated_names(name, is_rotation):
    assert ("access.log" in list_original_names(name)) == is_rotation
