// Uploads a model again and again, into buffers outside the Java heap. The collector weighs only the small handles, and
// so never sees a reason to run. Julia and a GPU do the same. The buffers are in host memory, so that it needs no GPU.
// The fix: ask for a collection after each round.
//
//     java ForeignRuntime.java [--fixed] [--seconds 60] [--max-mib 4096]

import java.nio.ByteBuffer;
import java.util.List;

public class ForeignRuntime {
    static final int MODEL_MIB = 8;

    static double option(List<String> arguments, String name, double usual) {
        int position = arguments.indexOf(name);
        return position < 0 ? usual : Double.parseDouble(arguments.get(position + 1));
    }

    public static void main(String[] given) throws InterruptedException {
        List<String> arguments = List.of(given);
        boolean fixed = arguments.contains("--fixed");
        double end = System.nanoTime() + 1e9 * option(arguments, "--seconds", 60);
        int uploads = 0;
        while (System.nanoTime() < end && (fixed || uploads * MODEL_MIB < option(arguments, "--max-mib", 4096))) {
            uploads += ByteBuffer.allocateDirect(MODEL_MIB << 20).put(0, (byte) 1).get(0);
            if (fixed) System.gc();
            Thread.sleep(200);
        }
        System.out.println("uploads: " + uploads);
    }
}
