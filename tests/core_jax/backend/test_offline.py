from core_jax.backend.offline import LaunchCounter

HLO_TEXT = """
%fused (a: f32[]) -> f32[] {
  ROOT %c = f32[] copy(%a)
}

%body (a: f32[]) -> f32[] {
  %x = f32[] fusion(%a), kind=kLoop, calls=%fused
  %y = (f32[2]{0}, s8[4]{0}) custom-call(%x), custom_call_target="__cublas$gemm"
  ROOT %z = f32[] get-tuple-element(%y), index=0
}

%condition (a: f32[]) -> pred[] {
  ROOT %x = pred[] fusion(%a), kind=kLoop, calls=%fused
}

ENTRY %main (a: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] while(%a), condition=%condition, body=%body, backend_config={"known_trip_count":{"n":"10"}}
  %c = f32[] while(%b), condition=%condition, body=%body
  %d = f32[] conditional(%a, %c, %c), branch_computations={%condition, %body}
  %e = f32[] all-reduce-start(%d), to_apply=%fused
  %f = f32[] all-reduce-done(%e)
  ROOT %g = f32[] bitcast(%f)
}
"""


def test_launches_are_counted_through_loops_and_branches():
    counter = LaunchCounter(HLO_TEXT)
    assert counter.count_total() == 10 * 2 + 3 + 2 + 1
    assert counter.count_dynamic_loops() == [3]
