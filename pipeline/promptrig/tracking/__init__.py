"""MLflow tracking. The run folders hold the results, and MLflow is a view that can be rebuilt.

`mirror` copies finished runs and tables there, `live` logs a run while it trains, `rebuild` finds
every result that the project has, and `ui` serves MLflow. They all write through `store`.
"""
