"""An interpreter that runs the work-items of a few work-groups in lockstep."""
