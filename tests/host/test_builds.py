"""A build's hash follows the code that a program runs."""

import sys

from pytest_abgate.host.programs import Installed, build_of, find_code


def test_a_launcher_s_build_is_that_of_its_package_s_code(tmp_path, in_process):
    launcher, package = tmp_path / "gateway", tmp_path / "checkout/gateway"
    launcher.write_text(f"#!{sys.executable}\nimport sys\nfrom gateway.cli import main\nsys.exit(main())\n")
    package.mkdir(parents=True)

    def build(name, text):
        (package / name).write_text(text)
        return build_of(find_code(Installed(launcher, {}), (), str(package.parent)))

    first = build("__init__.py", "a = 1")
    assert build("server.log", "written at run time") == build("__init__.py", "a = 1") == first
    assert len({first, build("__init__.py", "a = 2"), build("core.abi3.so", "rebuilt")}) == 3
