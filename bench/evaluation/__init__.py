"""Taking clips through attacks and engines, and judging the results."""
