"""Tables and figures from stored cells. Nothing here trains, or reads flags."""
