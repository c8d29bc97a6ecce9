# Adds the CPU back end to convolt_objects.
