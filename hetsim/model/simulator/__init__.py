"""The discrete-event simulator, which turns a plan and a system into a timeline."""
