"""Many skills in one picture: `skill_map`."""
