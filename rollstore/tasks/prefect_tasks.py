"""The steps as Prefect tasks. The ledger decides what is redone, so nothing is cached."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from rollstore.tasks.batch import read_batch
from rollstore.tasks.committing.finish import finish
from rollstore.tasks.plan import make_plan

plan_task = task(name="plan", cache_policy=NO_CACHE, persist_result=False)(make_plan)
read_task = task(name="read", cache_policy=NO_CACHE, persist_result=False)(read_batch)
# A failed commit discards the parts that it would have published, so it must not be repeated.
commit_task = task(name="commit", retries=0, cache_policy=NO_CACHE, persist_result=False)(finish)
