import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses settings as a managed service does, for topics with "managed" or "locked" in their names. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final Set<String> REFUSED = Set.of("segment.ms", "segment.bytes", "retention.bytes");

    @Override
    public void validate(RequestMetadata request) {
        for (String key : request.configs().keySet()) {
            if (request.topic().contains("locked") || request.topic().contains("managed") && REFUSED.contains(key)) {
                throw new PolicyViolationException("this service does not let you set " + key);
            }
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
