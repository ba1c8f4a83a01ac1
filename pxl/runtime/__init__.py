"""The trio scheduler, and the objects that users hold: Runtime, Map, Run and Stream."""
