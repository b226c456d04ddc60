"""Run jobs on threads, devices and hosts. Nothing here knows about regression."""
