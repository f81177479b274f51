"""The one list of dependencies. docs/development.md explains the less obvious ones."""

from pathlib import Path

from setuptools import find_packages, setup

CORE = [
    "absl-py>=2.1",
    "conllu>=6",
    "filelock>=3.30",
    "flax>=0.12.8",
    "huggingface-hub>=1",
    "jax>=0.10.2",
    "jaxtyping>=0.3.7",
    "jinja2>=3.1",
    "joblib>=1.5",
    "lazy-loader>=0.4",
    "matplotlib>=3.9",
    "ml-collections>=1.1",
    "numpy>=2",
    "onnx>=1.18",
    "onnxruntime>=1.22",
    "openpyxl>=3.1",
    "optax>=0.2.6",
    "orbax-checkpoint>=0.12",
    "platformdirs>=4",
    "psutil>=6",
    "regex>=2024.4",
    "requests>=2.32",
    "urllib3>=2",  # Earlier ones take a connection that breaks off for the end of the file.
    "safetensors>=0.4",
    "scikit-learn>=1.5",
    "scipy>=1.15",
    "tensorboard>=2.19",
    "tokenizers>=0.20,<1",  # Version 1 has another interface.
    "tqdm>=4.66",
    "wordllama>=0.2.2",  # Only for its table of subword vectors.
    # Later ones would need a C++ compiler here, and have the same table.
    "wordllama==0.2.2.post0; python_version >= '3.14' or platform_machine == 'aarch64'",
]
FULL = [
    "gensim>=4.4; python_version < '3.14'",  # It has no wheel for later ones.
    "pyarrow>=15",
    "stanza>=1.15.1",
    "tensorflow-datasets>=4.9.10",
    "importlib_resources>=6",
]
SPACY = ["spacy>=3.8.4"]  # For `memory_zone`, and its first fixes.
HF = ["transformers>=5", "torch>=2.6", "sentencepiece>=0.2", "protobuf>=6.31.1"]
DEV = [
    "beartype>=0.21",
    "build>=1.2",
    "fastapi>=0.115",
    "import-linter>=2.18",
    "mypy>=1.15",
    "optuna>=4",
    "playwright>=1.50",
    "pytest>=8.3",
    "pytest-xdist>=3.8",
    "pytrec-eval-terrier>=0.5.7",
    "ruff>=0.11",
    "setuptools>=77",
    "torch==2.13.0",
    "uvicorn>=0.32",
]

setup(
    name="depcnn_jax",
    version="0.1.0",
    description="Syntax-aware convolutional sentence models in JAX: depCNN and TBCNN",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["depcnn_jax*"]), "depcnn_jax.configs"],
    package_dir={"depcnn_jax.configs": "configs"},
    package_data={
        "depcnn_jax": ["py.typed", "*.pyi", "inputs/*.conllu", "**/*.json", "**/templates/*"]
    },
    install_requires=CORE,
    extras_require={
        "full": FULL,
        "spacy": SPACY,
        "hf": HF,
        "alternatives": ["cleanlab", "sentence-transformers"],
        # PyTorch's wheels bring CUDA 13, and `jax[cuda]` 12. JAX has CUDA builds only for Linux.
        "cuda": ["jax[cuda13]; sys_platform == 'linux'"],
        "tpu": ["jax[tpu]"],
        "dev": FULL + SPACY + HF + DEV,
    },
    entry_points={"console_scripts": ["depcnn = depcnn_jax.main:main"]},
)
