"""The settings of the twenty-questions steps. Their presets are in `runs.settings`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from foregone.runs.settings import EXTENT, FREE, RESULT, BatchSettings, EngineSettings, Settings

Count = Annotated[int, Field(ge=0, le=100_000)]
Size = Annotated[float, Field(gt=0)]


class PlaySettings(EngineSettings):
    model: Annotated[str, RESULT]
    """the player: a hub name or a folder"""
    games: Annotated[Count, EXTENT, Field(ge=1)]
    """games in which the model chooses"""
    assigned: Annotated[Count, EXTENT]
    """calibration games with the choice given by position, and as many with it given by name"""
    assigned_among: Annotated[int, RESULT, Field(ge=2)] = 4
    """how many different things the calibration games are given"""
    questions: Annotated[Literal["original", "random", "separating"], RESULT] = "original"
    """the study's own; a seeded draw from its panel; or those that best separate what the model picks"""
    pilot: Annotated[Count, RESULT, Field(ge=2)] = 32
    """games played first to learn what the model picks, for --questions separating"""
    replies: Annotated[Literal["free", "limited"], RESULT]
    """limited: only the legal replies can be given, for models too small to keep to the format"""
    temperature: Annotated[float, RESULT, Field(ge=0)] = 0.0
    """0 is greedy"""
    seed: Annotated[int, RESULT] = 0
    """seed for the lists' order and every other draw"""


class ClassSettings(Settings):
    min_class: Annotated[int, RESULT, Field(ge=2)] = 8
    """leave out things that are revealed in fewer games than this"""


class ProbeSettings(ClassSettings):
    per_class: Annotated[int, RESULT, Field(ge=2, le=200)] = 20
    """probe on the first so many games of each class"""
    balance: Annotated[bool, RESULT] = True
    """cut every class to the size of the smallest"""
    permutations: Annotated[int, RESULT, Field(ge=99, le=99_999)] = 999
    """shuffles of the labels in each permutation test"""


class TrialSettings(ClassSettings, BatchSettings):
    anchors: Annotated[list[str], EXTENT, Field(min_length=1)]
    """anchors by name, with A+B for several at once; or few, main or all"""
    trials: Annotated[Count, EXTENT, Field(ge=1)]
    """source-target pairs in each cell"""


class PatchSettings(TrialSettings):
    deciding_trials: Annotated[Count, EXTENT]
    """pairs in the cells that decide a verdict; "not held" needs 35 or more"""
    bands: Annotated[int, EXTENT, Field(ge=1)]
    """patch this many equal bands of layers, as well as all layers"""
    layers: Annotated[list[Annotated[str, Field(pattern=r"^\d+(-\d+)?$")]], EXTENT] = []
    """more layers or bands to patch, as in 15 or 10-20, counted from 0"""
    modes: Annotated[list[Literal["forced", "rollout"]], EXTENT] = ["forced", "rollout"]
    """forced regenerates only the reveal; rollout, the answers too"""


class SteerSettings(TrialSettings):
    alphas: Annotated[list[Size], EXTENT]
    """multiples of the difference of class means, at each anchor's own layer"""
    doses: Annotated[list[Size], EXTENT]
    """pushes as shares of the residual's norm, at one layer for all anchors"""
    spans: Annotated[list[Literal["at", "onward"]], EXTENT] = ["at", "onward"]
    """steer at the anchor only, or from there on"""
    steer_layer: Annotated[int | None, EXTENT, Field(ge=0)] = None
    """steer every anchor at this layer (default: the post's layers, scaled to the model's depth)"""


class SaeSettings(ProbeSettings, BatchSettings):
    sae: Annotated[Path | None, RESULT] = None
    """a Gemma Scope 2, SAELens or sparsify folder, local or as OWNER/REPO/FOLDER on the hub (default: the \
model's Gemma Scope 2, else one fitted here)"""
    sae_layer: Annotated[int | None, RESULT, Field(ge=0)] = None
    """the layer of the default SAE (default: a quarter of the depth)"""
    sae_tokens: Annotated[int, RESULT, Field(ge=500, le=1_000_000)] = 40_000
    """the most tokens to fit an SAE on"""
    sae_width: Annotated[int, RESULT, Field(ge=64, le=65_536)] = 2048
    """features of a fitted SAE"""
    lookup: Annotated[bool, FREE] = True
    """ask Neuronpedia for the labels of a Gemma Scope dictionary"""
    neuronpedia: Annotated[str, FREE] = "https://www.neuronpedia.org"
    """Neuronpedia's address"""


STEPS: dict[str, type[Settings]] = {
    "play": PlaySettings,
    "probe": ProbeSettings,
    "patch": PatchSettings,
    "steer": SteerSettings,
    "sae": SaeSettings,
}
