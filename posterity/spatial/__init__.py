"""Covariates from weighted point clouds and block models, independent of any statistical model."""

from posterity.spatial.cloud import PointCloud

__all__ = ["PointCloud"]
