import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_source_distribution_builds_with_the_repositorys_cargo_settings(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "maturin", "sdist", "--out", tmp_path], cwd=ROOT, check=True)
    [archive] = tmp_path.iterdir()
    with tarfile.open(archive) as files:
        settings = files.extractfile(f"{archive.name.removesuffix('.tar.gz')}/.cargo/config.toml")
        assert settings is not None
        assert settings.read() == (ROOT / ".cargo/config.toml").read_bytes()
