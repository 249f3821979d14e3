"""Classifiers: the default blend and its members, the incremental learners, and class weights."""
