"""The record of a trial, and its one store."""
