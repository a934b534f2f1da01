"""Identification, covariance estimators and posterior sampling."""
