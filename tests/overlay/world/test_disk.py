import stat

import pytest

from ringway_overlay.world.disk import FolderDisk, write_private
from ringway_overlay.world.locks import InUse, claim


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_a_folder_keeps_the_latest_content_of_each_file(tmp_path):
    disk = FolderDisk(tmp_path)
    assert await disk.read("contacts") is None
    await disk.write("contacts", b"first")
    await disk.write("contacts", b"second")
    assert await FolderDisk(tmp_path).read("contacts") == b"second"


def test_a_private_file_is_its_owners_alone_and_can_refuse_to_be_replaced(tmp_path):
    path = tmp_path / "key"
    write_private(path, b"first", replace=False)
    with pytest.raises(FileExistsError):
        write_private(path, b"second", replace=False)
    assert (path.read_bytes(), mode(path)) == (b"first", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    folder = tmp_path / "state"
    with claim(folder), pytest.raises(InUse, match="in use by a running peer"), claim(folder):
        pass
    with claim(folder):
        assert mode(folder) == 0o700
