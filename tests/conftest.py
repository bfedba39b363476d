from hypothesis import HealthCheck, settings

from cluster.environment import quieten_mlflow

quieten_mlflow()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
