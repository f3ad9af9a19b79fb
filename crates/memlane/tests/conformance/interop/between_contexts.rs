//! Copies of many pieces between this context and one on every device of the machine.

use crate::harness::*;

tests![large_copies_reach_every_device_from_any_stream];

fn large_copies_reach_every_device_from_any_stream(ctx: &Context) -> Outcome {
    let (kernels, len) = (Kernels::load(ctx)?, scaled(MIB) + 3);
    let bystander = Device::find("cpu")?.create_context()?;
    for device in Device::all()? {
        let other = device.create_context()?;
        for (turn, stream) in [ctx, &other, &bystander].map(Context::stream).into_iter().enumerate()
        {
            let data = noise::<u32>(len, turn as u64);
            let first = DeviceBuffer::from_slice(ctx, &data)?;
            let [mut source, mut back] = [(); 2].map(|()| DeviceBuffer::<u32>::zeros(ctx, len));
            let mut there = DeviceBuffer::<u32>::zeros(&other, len + 2);
            kernels.delay(ctx.stream())?;
            ctx.stream().copy(&first, &mut source)?;
            stream.copy(&source, &mut there.view_mut(1..=len))?;
            ctx.stream().fill(&mut source, 0)?;
            stream.copy(&there.view(1..=len), &mut back)?;
            assert_eq!([there.view(..1).to_vec()?, there.view(len + 1..).to_vec()?], [[0]; 2]);
            drop(there);
            assert_same(
                &back.to_vec()?,
                &data,
                format_args!("by way of {device}, on stream {turn}"),
            );
        }
    }
    Ok(())
}
