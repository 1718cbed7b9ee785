import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

# configs/ stays at the top of the checkout, as in any Detectron2 project, and ships in the package.
CONFIGS = "oshot_sga.configs"
config_packages = [CONFIGS, *(f"{CONFIGS}.{name}" for name in find_namespace_packages("configs"))]
readme = Path(__file__).with_name("README.md")

# For the newest SciPy, pip would replace a NumPy 1 under a torch and OpenCV that are built for it.
# The folder is named because pip hides it from a build.
installed = distributions(name="numpy", path=[sysconfig.get_path("platlib")])
numpy = "numpy<2" if any(each.version.startswith("1.") for each in installed) else "numpy"

setup(
    name="oshot-sga",
    version="0.1.0",
    description="Cross-domain object detection for Detectron2: FULL-OSHOT, SGA and self-training",
    long_description=readme.read_text(encoding="utf-8") if readme.exists() else "",
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=["oshot_sga", "oshot_sga.*"]), *config_packages],
    py_modules=["oshot_sga_cli"],
    package_dir={CONFIGS: "configs"},
    package_data={"": ["*.yaml", "*.jinja"]},
    entry_points={"console_scripts": ["oshot-sga = oshot_sga_cli:main"]},
    # Detectron2 is not on PyPI, and it must match torch and torchvision: install those first.
    # It is compiled against them, so no version of either is asked for here, nor any OpenCV.
    install_requires=[
        "av>=17.1",
        "defusedxml>=0.7.1",
        "filelock>=3.12",
        "huggingface_hub>=1.3",
        "jinja2>=3",
        "matplotlib>=3.7",
        numpy,
        "pillow>=11.1",
        "pycocotools>=2.0.7",
        "pyyaml>=5.1",
        "safetensors>=0.4.3",
        "scipy>=1.11",
        "tabulate>=0.9",
        "tensorboard>=2.13",
        "timm>=1.0.3",
        "tqdm>=4.60",
        "transformers>=5",
    ],
)
