"""Finding a model's oracle, and what may be claimed for it."""

from pathlib import Path

from foregone.errors import UserError
from foregone.runs.files import PACKAGE_DATA, read_json

SHIPPED = PACKAGE_DATA / "oracles"


def has_oracle(model: str, given: str | None) -> bool:
    from activation_oracle import PUBLIC

    return bool(given or model in PUBLIC or (SHIPPED / Path(model).name).is_dir())


def find_oracle(model: str, given: str | None) -> Path:
    """The adapter's folder: the one given, else the one that ships for this model, else its public one."""
    from huggingface_hub import snapshot_download

    from activation_oracle import PUBLIC
    from foregone.engine.loading import fetching

    if given is None and (SHIPPED / Path(model).name).is_dir():
        return SHIPPED / Path(model).name
    name = given or PUBLIC.get(model)
    if name is None:
        raise UserError(
            f"There is no oracle for {model}. Train one with `foregone train-oracle --model {model} --out DIR`, "
            "then give --oracle DIR."
        )
    if Path(name).is_dir():
        return Path(name)
    with fetching(name):
        return Path(snapshot_download(name, allow_patterns=["*.json", "adapter_model.safetensors"]))


def passed_on_organism(folder: Path) -> bool:
    """Whether its training notes say that it read a planted model's answer before that was written."""
    trial = read_json(path).get("organism") if (path := folder / "training.json").exists() else None
    return isinstance(trial, dict) and trial.get("passed") is True


def oracle_reach(organism_passed: bool) -> str:
    """All that may be said of an oracle that has passed its control."""
    if organism_passed:
        return "The oracle reads written words, and in a trial on a planted model it read answers not yet written."
    return "The oracle reads written words. It has not been shown to read an answer that is not yet written."


def oracle_headline(organism_passed: bool, early: str | None) -> dict[str, str]:
    """Of one that has passed its control. What it found `early` counts only if it has passed on an organism too."""
    lines = ["A second model was shown the activations.", oracle_reach(organism_passed), organism_passed and early]
    return {"The oracle": " ".join(line for line in lines if line)}
