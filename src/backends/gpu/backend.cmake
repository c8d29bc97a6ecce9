# Adds the GPU back end to convolt_objects.
