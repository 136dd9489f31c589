"""Selects the sampling context for a model."""

from typing import Any

from posterity._utils.progress import Progress
from posterity.inference.context import SamplingContext
from posterity.inference.high_dimensional_context import HighDimensionalContext
from posterity.inference.latent_context import LatentContext
from posterity.inference.settings import Settings
from posterity.models.model import Model
from posterity.models.walks.latent import LatentWalks


def plan_inference(model: Any, settings: Settings, progress: Progress) -> SamplingContext:
    if isinstance(model, LatentWalks):
        return LatentContext(model, settings, progress)
    is_high_dimensional = isinstance(model, Model) and model.is_high_dimensional
    return (HighDimensionalContext if is_high_dimensional else SamplingContext)(
        model, settings, progress
    )
